:concurrency: 1 # so that jobs report in order
:poll_interval_average: 0.1
