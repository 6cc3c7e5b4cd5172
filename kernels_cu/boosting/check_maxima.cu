// Raises `status` unless the maxima[3] of discretize.cu found only valid values, within two finite limits.
// Defined by the caller: the operands GRADIENT_MAX and HESSIAN_MAX.
#include "common/access.cuh"

KERNEL(BLOCK) check_maxima(u64* status, const f64* maxima, GRADIENT_MAX gradient_max, HESSIAN_MAX hessian_max) {
    const f64 gradient_limit = scalar<f64>(gradient_max), hessian_limit = scalar<f64>(hessian_max);
    const bool fit = maxima[0] <= gradient_limit && maxima[1] <= hessian_limit && maxima[2] == 0.0;
    if (!(fit && is_finite(gradient_limit) && is_finite(hessian_limit))) atomicMax(status, (u64)1);
}
