"""Plan, estimate and execute sweeps of runs."""
