"""The thresholds that choose between ways to compute. Each names the benchmark case that set it.

They follow from the CPU's caches and registers where those decide. They change speed and rounding,
never more, and none depends on the thread count.
"""

from fastema._jit.cpu import HAS_WIDE_REGISTERS, L1, L2
from fastema._jit.memory import WORD
from fastema._simd.vectors import LANES

_VECTOR = LANES * WORD  # bytes


def _by_registers(wide: int, narrow: int) -> int:
    """As measured with AVX-512 and with AVX2. A vector in several registers is dear to shuffle."""
    return wide if HAS_WIDE_REGISTERS else narrow


# Work is counted in values, times the operator's cost.
WAKING_WORK = 2**18  # below this, waking a thread costs more than it gains (the survey)
SHARED_WORK = 2**15  # and below this, so does a thread that stands by ("10,000 points")
SHARED_WORK_WITH_STATE = 2**16  # the same, where guesses at a state have to be checked
LEAST_TASK = 2**15  # enough work to hide the cost of starting a task ("sma, window 20")
MOST_TASK = 2**22  # little enough for Ctrl-C to wait for ("20 million points")
TASKS = 64  # between those limits: enough for threads to finish together

# Cutting a series into pieces.
WHOLE_SERIES = 16  # from this many, dense series are shared out whole ("10,000 x 200, order F")
PIECE_PER_REACH = 16  # so that rereading a window costs little ("sma, window 1,000")
PIECE_PER_WARM_UP = 16  # likewise a warm-up ("ema, span 20")
PIECE_PER_WARM_UP_WIDE = 8  # the same for several series, which need more pieces ("500,000 x 3")
HALF_PER_WARM_UP = 2  # the least for two pieces, where there would be one ("rsi" in the survey)
TWO_PASS_WORK = 2**19  # from which threads repay a pass to find the states ("expanding max")
AMPLE_PIECE = 2**17  # rows beyond which a long window does not lengthen it ("window 100,000")

# Lanes across series.
LEAST_COLUMNS = 3  # for lanes across adjacent columns to beat strided ones ("500,000 x 3")
WIDEST_BATCH = 512  # columns that move down the rows together ("50 x 40,000")
LEAST_BATCH = 128  # columns, so that tasks do not share cache lines ("10,000 x 200, order C")
BAND_VALUES = L1 // 3 // WORD  # of a batch, done before it moves down ("10,000 x 200, order C")
LEAST_BAND = 32  # rows. More would evict each other if their stride is a power of two
STRIDED_BAND = L2 // 64  # rows, for columns that share cache lines but not lanes
BANDED_KEYS = 16  # each band visits every key, so with more there are no bands
SHORT_SERIES = 192  # up to this many rows, series are transposed ("50 x 40,000" in order F)
MANY_SERIES = 16  # if there are this many
LEAST_STACKED = 6  # series that are transposed for a stage that wants lanes across ("median")
MOST_PADDING = 2  # keys are so too, if the longest is at most this many times the mean

# Folding: eight pieces of one series as lanes across.
FOLDED_ROWS = 2**14  # from which that can pay ("std, window 20")
FOLDED_WORK_ON_GAPS = _by_registers(2**16, 2**15)  # where gaps are the reason ("ema, 5% missing")
FOLDED_WINDOW = L2 // _by_registers(1024, 128)  # rows, as eight share the cache ("corr")
FOLDED_WINDOWS = 48  # and the series must be this many windows or warm-ups long
EAGERLY_FOLDED_ROWS = 128  # the same for a stage that always wants lanes across ("median")
EAGERLY_FOLDED_WINDOWS = 6
WARM_UP_OVER_GAPS = 1.5  # times the usual one, for few guesses to fail ("ema, 99% missing")
GAP_SAMPLES = 256  # values looked at to see whether there are gaps
LEAST_GAPS = 4  # among those, for lanes across to pay
MOSTLY_GAPS = 0.9  # or this share of them, however few runs they make

# Tiles: the rows that pass from stage to stage at a time. Six of them fit the L1 cache.
TILE_ACROSS = L1 // 6 // _VECTOR  # ("ema, 5% missing")
TILE_ALONG = LANES * TILE_ACROSS  # ("tema", "strided view")
TILE_PER_REACH = 8  # so that computing a tile's margins again costs little ("hma")

# The longest windows for the methods that cost a vector operation for each of their rows.
SORTED_IN_LANES = _by_registers(320, 280)  # beyond, a sorted list is quicker ("median")
COUNTED_RANK = _by_registers(320, 220)  # likewise ("rank")
DIRECT_TAPS = _by_registers(400, 350)  # and here an FFT ("wma, 256 weights")
