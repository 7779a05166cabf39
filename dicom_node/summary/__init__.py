"""From the results of the pipelines, and the verdicts on them, to the summary that is reported."""
