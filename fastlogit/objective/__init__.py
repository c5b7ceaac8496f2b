"""The loss and its derivatives, as sums over blocks of rows. Families never see X."""
