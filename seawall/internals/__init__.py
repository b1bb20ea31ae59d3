"""The use of other libraries' private parts. tests/seawall/test_internals.py checks each of them."""
