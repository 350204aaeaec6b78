"""Models whose evidence is known without sampling them, for the tests and the benchmarks."""
