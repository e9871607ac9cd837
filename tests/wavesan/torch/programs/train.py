"""One step of a small model under torch.compile, held against eager torch."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(24, 40), torch.nn.LayerNorm(40), torch.nn.GELU()).cuda()
x, gradients = torch.randn(6, 24, device="cuda"), []
for forward in (model, torch.compile(model, fullgraph=True, mode="reduce-overhead")):
    gradients.append(torch.autograd.grad(forward(x).square().sum(), list(model.parameters())))
torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)

# A backward pass runs on another thread, which has settings of its own.
x.requires_grad_().register_hook(torch.compile(lambda gradient: gradient.relu() * 2, fullgraph=True))
x.sum().backward()
torch.testing.assert_close(x.grad, torch.full_like(x, 2))
torch.compiler.reset()
