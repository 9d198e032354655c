collect_ignore = ["networks.py", "ranks.py"]  # they have no examples, and import torch
