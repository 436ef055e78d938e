"""Side-by-side comparisons. Run each as `python -m benches.NAME`."""
