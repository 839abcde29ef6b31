"""Makes a job's Python environment. Start reading at `main.py`.

An environment has up to three layers, and the first includes the others through `.pth` files:

- The job's own virtual environment holds what is built from this job's source, and whatever its
  `setup` or its program installs.
- The shared one holds the other packages. It is named by a hash of all that decides its content.
  Its packages never change once it is whole, so any number of jobs can use it at once.
- The image is the Python that runs this script. A project with a lock does not see it.

The package runs in the job's folder, with its orders as one JSON argument. It is uploaded on its
own and may run on a login node, so it imports none of the agent. `scripts.rs` lists its files, and
sends them as one script behind `load_package.py`.
"""
