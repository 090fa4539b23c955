"""The ops. Each checks its arguments and plans a kernel; none loops over elements."""
