threads = 28  # As many as Seawall has by default.
control_socket_disable = True  # The socket would be in the user's home. Older versions ignore this.
