"""The ONNX export: the whole controller as one graph, which agrees within a tolerance.

export.py        builds the model, with its fault checks, action stage and metadata
network.py       the network as Gemm operators, and reading it back
signal_path.py   the stages of the signal path
graph.py         a small graph builder, which also translates formulas
verify.py        runs a model in onnxruntime and compares it with the host
"""
