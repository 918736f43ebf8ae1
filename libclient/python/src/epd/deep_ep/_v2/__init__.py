"""DeepEP's V2 API: ElasticBuffer of release 2.1, and EPBuffer of 2.5."""
