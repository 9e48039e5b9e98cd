"""An index beyond the table trips a device assertion, which Python hears of several lines later."""

import torch

table, picks = torch.ones(100, 64, device="cuda"), torch.tensor([3, 5, 100, 7] * 8).cuda()
# Each kernel has run before, so the fault is not noticed by a lazy load.
(table.index_select(0, picks % 100).tanh() * 2).sum().item()

rows = table.index_select(0, picks)  # the culprit
total = (rows.tanh() * 2).sum()
print(total.item())  # the victim
