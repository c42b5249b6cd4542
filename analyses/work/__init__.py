"""Computing what a run lacks, in this process or on Ray workers."""
