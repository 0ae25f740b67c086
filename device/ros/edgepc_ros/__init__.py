"""A ROS node that feeds topics to `edgepc-agent`. It needs only Python 3.8 and ROS itself.

`ros1.py` and `ros2.py` each fit their version of ROS to `interface.py`. No other file imports ROS.
`node.py` is the place to start reading.
"""
