"""The ROS node under real ROS 1 and ROS 2. The tests in tests/ros/live use the same rig."""
