#!/usr/bin/env bash
# Runs the suite on the native backend under AddressSanitizer and UBSan, with g++. Arguments go to pytest.
set -euo pipefail
export CXX="env -u LD_PRELOAD g++"
export GPUKERN_CXXFLAGS="-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
# Python itself is not instrumented: it leaks by design, and some tests ask for more memory than there is.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    python -m pytest --backend native -k "native and not test_native" --capture=sys "$@"
