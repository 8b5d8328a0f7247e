import zoo.testing

test_conformance = zoo.testing.conformance("neon", complete=True)
