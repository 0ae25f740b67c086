"""The C export: on QEMU's Cortex-M4 beside emlearn, and on this machine beside `Runtime`."""
