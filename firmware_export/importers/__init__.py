"""Importers, which turn other tools' models into policies.

An importer evaluates a model symbolically, with affine expressions in place of numbers, and a
`NetworkBuilder` turns those into nodes. It also returns a way to run the original, against which
the result is checked.

    onnx_model.py        reads an ONNX file: edgeevo's own export, or a dense policy
    onnx_graph.py        finds a graph's action, its inputs, and the operators between them
    onnx_operators.py    applies ONNX operators to affine expressions
    onnx_decisions.py    follows them through softmax, argmax and rounding
    onnx_attributes.py   reads the settings that several operators share
    unsupported.py       explains the layers and files that cannot be imported
    neat_python.py       reads neat-python's JSON export
    model.py             what an importer returns
    network_builder.py   affine expressions, and the network that is built from them
    scaling.py           the normaliser and the command scale that a trainer keeps outside its model
    action_stage.py      turns a model's outputs into an action
    check.py             compares the policy with the original
"""
