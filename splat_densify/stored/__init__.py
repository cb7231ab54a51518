"""What users have stored with any release, brought up to today's formats.

Each module holds one kind of file's format number and its migrations. They take and return plain values and
tensors, and no other code knows that an older format existed. `tests/stored` has real files of each release.

A pickle names the module of each class in it. So the class of a public object, and of whatever that holds,
must stay importable from where a release defined it.
"""
