"""DDP and FSDP on real processes, which talk through gloo. The checks are in ranks.py."""

import sys
from pathlib import Path

import pytest
from processes import output, start

import fastema as fe

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface"),
    pytest.mark.skipif(torch.__version__ < "2.8", reason="its fully_shard fails on the CPU"),
]


def run(ranks, folder, *checks):
    code = f"""
        sys.path.append({str(Path(__file__).parents[1])!r})
        from training import ranks
        ranks.run({checks}, {str(folder)!r}, int(os.environ["RANK"]), {ranks})
    """
    processes = [start(code, RANK=str(rank), GLOO_SOCKET_IFNAME="lo") for rank in range(ranks)]
    try:
        for process in processes:
            assert set(checks) <= set(output(process))  # gloo may print too
    finally:
        for process in processes:
            process.kill()


def test_two_ranks_match_one_process(tmp_path):
    run(
        2,
        tmp_path,
        "data_parallel",
        "fully_sharded",
        "sharded_parameters",
        "sharded_teacher",
        "teacher_of_other_shardings",
        "sharded_tensor_parallel",
        "mixed_precision",
        "placements",
        "two_dimensions",
        "tensor_parallel",
        "older_wrapper",
        "manual",
    )


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_checkpoint_of_two_ranks_resumes_on_three_or_on_none(tmp_path):
    from training import ranks

    run(2, tmp_path, "save")
    run(3, tmp_path, "resume")
    ema = fe.ExponentialMovingAverage(ranks.DECAY)
    ema.apply(ranks.Transformer(seed=1))
    ranks.dcp.load({"ema": ema}, checkpoint_id=tmp_path / "checkpoint")
    ranks.assert_close(ema.averages(), ranks.alone(ranks.CUT)[1])
