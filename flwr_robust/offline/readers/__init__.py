"""Reading users' own data. Start at `clients.read_clients`.

Each client's samples are read alone, as arrays, a table or images. The clients then agree, by
majority, on the layout that turns those into numbers. A client that is unfit gets a reason, and
has no say in the layout.
"""
