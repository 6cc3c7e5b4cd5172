"""Prints the ms that MXNet's calibrate_entropy takes over the histograms in an .npz file."""

import sys
import time

import mxnet as mx
import numpy as np

if __name__ == "__main__":
    data = np.load(sys.argv[1])
    histograms, edges = [mx.nd.array(row) for row in data["counts"]], mx.nd.array(data["edges"])
    mx.nd.contrib.calibrate_entropy(hist=histograms[0], hist_edges=edges, num_quantized_bins=255)
    mx.nd.waitall()
    start = time.perf_counter()
    for counts in histograms:
        mx.nd.contrib.calibrate_entropy(hist=counts, hist_edges=edges, num_quantized_bins=255)
    mx.nd.waitall()
    print(1e3 * (time.perf_counter() - start))
