"""The example models. Each takes data and returns a plain ``pm.Model``; none runs inference."""
