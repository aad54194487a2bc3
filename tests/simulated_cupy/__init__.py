"""A simulated GPU, so that the CUDA path is tested on machines that have none.

It stands in for the `cupy` module. Our real kernels are built with g++ and run thread by thread;
graphs are recorded and replayed; what CuPy refuses during capture is refused; and two branches that
touch the same memory with no join between them are an error. It says nothing of speed.
"""
