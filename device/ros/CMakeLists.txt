# For ROS 1. Under ROS 2, colcon runs setup.py alone.
cmake_minimum_required(VERSION 3.10)
project(edgepc_ros)

find_package(catkin REQUIRED)
catkin_python_setup()
catkin_package()

catkin_install_python(PROGRAMS scripts/edgepc_node DESTINATION ${CATKIN_PACKAGE_BIN_DESTINATION})
install(FILES launch/edgepc.launch DESTINATION ${CATKIN_PACKAGE_SHARE_DESTINATION}/launch)
