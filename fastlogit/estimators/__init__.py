"""scikit-learn estimators: check the input, call the engine, name the results."""
