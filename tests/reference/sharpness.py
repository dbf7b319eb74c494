"""Dense float64 derivatives of the unfolded module, one example or one parameter at a time."""

import copy

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parameters_to_vector, vector_to_parameters


def in_double(module, x):
    return copy.deepcopy(module).double().eval().requires_grad_(), x.double() if x.is_floating_point() else x


def cross_entropy(logits, y):
    return F.cross_entropy(F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits, y)


def gradient(output, module, create_graph=False):
    parts = torch.autograd.grad(output, list(module.parameters()), None, True, create_graph, materialize_grads=True)
    return torch.cat([part.reshape(-1) for part in parts])


def hessian(module, x, y, loss=cross_entropy):
    module, x = in_double(module, x)
    with sdpa_kernel(SDPBackend.MATH):
        first = gradient(loss(module(x), y), module, create_graph=True)
    return torch.stack([gradient(entry, module) for entry in first])


def hessian_by_differences(module, x, y, step=1e-6):
    module, x = in_double(module, x)
    centre = parameters_to_vector(module.parameters()).detach()

    def gradient_at(point):
        vector_to_parameters(point, module.parameters())
        return gradient(cross_entropy(module(x), y), module)

    moves = step * torch.eye(len(centre), dtype=torch.float64)
    return torch.stack([gradient_at(centre + move) - gradient_at(centre - move) for move in moves]) / (2 * step)


def example_gradients(module, x, y):
    module, x = in_double(module, x)
    return torch.stack([gradient(cross_entropy(module(x[[i, i]]), y[[i, i]]), module) for i in range(len(x))])


def gradient_noise(module, x, y):
    return float(example_gradients(module, x, y).var(0, correction=0).mean())


def fisher_rao_norm(module, x, y):
    """Of the linear and convolution kernels, for a module without batch norms."""
    weights = torch.cat([p.detach().flatten() * (p.ndim > 1) for p in module.parameters()]).double()
    return float((example_gradients(module, x, y) @ weights).square().mean().sqrt())


def largest_rise(module, x, y, half_widths):
    """By L-BFGS-B, as Keskar et al. do."""
    module, x = in_double(module, x)
    centre = parameters_to_vector(module.parameters()).detach()
    widths, start = half_widths(centre), cross_entropy(module(x), y).item()

    def fall(place):
        vector_to_parameters(centre + widths * torch.from_numpy(place), module.parameters())
        loss = cross_entropy(module(x), y)
        return -1e6 * (loss.item() - start), -1e6 * (widths * gradient(loss, module)).numpy()

    bounds = scipy.optimize.Bounds(-1, 1)
    return -1e-6 * scipy.optimize.minimize(fall, np.zeros(len(centre)), jac=True, bounds=bounds).fun
