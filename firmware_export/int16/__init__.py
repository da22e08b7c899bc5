"""Post-training quantisation of a policy to int16, for chips without an FPU.

Calibration records the values that the policy meets, and quantisation chooses a fixed-point format
for each signal and node from their ranges. The result is a `FixedPolicy`, which runs on the host
with the same integer arithmetic as its exported C.

    calibration.py        `to_int16`: calibrates, quantises, and measures the loss
    quantise_network.py   scales, weights and activation tables
    quantise_io.py        the input and action stages
    quantise_signals.py   the Q format (fraction bits) of each signal
    policy.py             `FixedPolicy`
    forward.py            its forward pass
    signal_path.py        its signal path
    stages.py             the stages of that path, for the host and for C
    sensor_fusion.py      more of them: sums, atan2, biquads and complementary filters
    stage.py              their base class
    arithmetic.py         the fixed-point arithmetic that they share
    closed_loop.py        runs episodes with it, for calibration and scoring
"""
