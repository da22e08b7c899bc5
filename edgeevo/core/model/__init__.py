"""What a policy is made of: plain data, and formulas that are written once for every target.

- `wiring` holds everything around the network: sensor limits, features, and one of the stages of
  `actions`, which turn the network's outputs into choices or commands.
- `signal_stages` has one class for each stage of the signal path, such as a rate or a low-pass
  filter. `stage` has their base class, and `signal_formulas` their arithmetic.
- `network` is a network of any topology, and `activations` defines its activation functions.
"""
