"""What CUDA's five SyncBatchNorm kernels compute, and the types that they insist on."""

import torch


def per_channel(values, x):
    return values.view(-1, *[1] * (x.dim() - 2))


def other_axes(x):
    return [0, *range(2, x.dim())]


def stats(x, eps):
    var, mean = torch.var_mean(x.float(), other_axes(x), correction=0)
    return mean, (var + eps).rsqrt()


def gather_stats(x, means, invstds, running_mean, running_var, momentum, eps, counts):
    assert counts.dtype == running_mean.dtype and counts.shape == means.shape[:1]
    total = counts.sum()
    mean = counts @ means / total
    var = counts @ (invstds**-2 - eps + (means - mean) ** 2) / total
    running_mean.lerp_(mean, momentum)
    running_var.lerp_(var * total / (total - 1), momentum)
    return mean, (var + eps).rsqrt()


def elemt(x, weight, bias, mean, invstd, eps):
    scaled = (x - per_channel(mean, x)) * per_channel(invstd * weight, x)
    return (scaled + per_channel(bias, x)).to(x.dtype)


def backward_reduce(grad, x, mean, invstd, weight, input_g, weight_g, bias_g):
    sum_dy = grad.float().sum(other_axes(x))
    sum_dy_xmu = (grad * (x - per_channel(mean, x))).sum(other_axes(x))
    return sum_dy, sum_dy_xmu, sum_dy_xmu * invstd, sum_dy.clone()


def backward_elemt(grad, x, mean, invstd, weight, sum_dy, sum_dy_xmu, counts):
    assert counts.dtype == torch.int32 and counts.is_contiguous()
    total = counts.sum()
    along_x = (x - per_channel(mean, x)) * per_channel(invstd**2 * sum_dy_xmu / total, x)
    centred = grad - per_channel(sum_dy / total, x) - along_x
    return (centred * per_channel(invstd * weight, x)).to(x.dtype)


BY_NAME = {
    "batch_norm_stats": stats,
    "batch_norm_gather_stats_with_counts": gather_stats,
    "batch_norm_elemt": elemt,
    "batch_norm_backward_reduce": backward_reduce,
    "batch_norm_backward_elemt": backward_elemt,
}
