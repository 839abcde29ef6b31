"""The operations on files. They run in the control kernel, and two also in a WebRTC process."""
