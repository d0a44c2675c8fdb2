"""The loop IR: index arithmetic, scalar expressions and loop nests. It knows no graph or target."""
