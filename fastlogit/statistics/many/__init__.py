"""One model fitted many times: for each group, or with each of many candidates added."""
