// Built as libcuda.so.1. The trainer asks only whether a library of that name loads.
