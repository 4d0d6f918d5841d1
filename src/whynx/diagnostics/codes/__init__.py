"""Stable codes, one module an area. Each has a page in `../pages`.

W01 feeds, W02 faults in a run, W03 faults in a model, W04 files, W05 sessions and limits, W06 peers,
W07 data sets and repairs, W09 bugs in whynx.
"""
