// A mock of the documented CUDA calls that CuPy and PyTorch make. No GPU is involved.
// Everything is compiled as this one file. README.md says what each part does.
#include "runtime/devices.h"
#include "runtime/graphs.h"
#include "runtime/kernels.h"
#include "runtime/memory.h"
#include "runtime/streams.h"
#include "runtime/summary.h"
