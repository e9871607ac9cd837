"""One step of a small model under torch.compile, held against eager torch."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(24, 40), torch.nn.LayerNorm(40), torch.nn.GELU()).cuda()
x, gradients = torch.randn(6, 24, device="cuda"), []
for forward in (model, torch.compile(model, fullgraph=True, mode="reduce-overhead")):
    gradients.append(torch.autograd.grad(forward(x).square().sum(), list(model.parameters())))
torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
torch.compiler.reset()
