import zoo.testing

# Its values are right by definition. This holds it to the rest: fresh results, the same on any batch or thread count.
test_conformance = zoo.testing.conformance("reference", quick=True, complete=True)
