"""The exact optimum, with aliasing, separation and Firth's penalty."""
