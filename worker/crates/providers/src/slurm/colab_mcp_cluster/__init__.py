"""What the slurm provider runs on a cluster, whether it is here or behind ssh.

It uses the standard library alone, and no syntax newer than Python 3.6, which is what many login
nodes have. Hence the quoted annotations.
"""
