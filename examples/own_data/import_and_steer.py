"""Steer by a table's labels. Give a model, the table, and a behaviour that grades new responses."""

import sys

from analyses import Study, import_trajectories, show
from steering import AddVector, Unsteered

import_trajectories(sys.argv[2], "imported", sys.argv[3], model=sys.argv[1], max_tokens=40)
study = Study("imported")
vector = study.vector(study.model.cfg.n_layers // 2)
show(study.compare(Unsteered(), AddVector(vector, 0.3), AddVector(vector, -0.3), responses=2))
