from .export import Report as Report
from .report.side_by_side import compare_runs as compare_runs
from .run.importing import import_trajectories as import_trajectories
from .run.run import Run as Run
from .study import Study as Study
from .terminal import show as show
