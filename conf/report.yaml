runs: null  # a folder with runs anywhere below it, or several, as in [a,b]
output_dir: null  # by default the first of those folders
baseline: null  # the name of the row to compare with; by default each sweep's own, or the first
latency: true  # time each row's network on this machine
trust: []  # your own modules that the checkpoints may import
