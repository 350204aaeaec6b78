"""The example models. Each takes data and returns a plain ``pm.Model``; none runs inference.

Start at ``light_bulbs.py``, which is short. Each ``*_simulator.py`` makes data for the model of the
same name.
"""
