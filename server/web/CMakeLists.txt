# Builds the page's files into moraine_server.
