"""The corpus: stored traces of each format version, with the findings that they must keep giving.

    tests/corpus/version-N/FOLDER/NAME.tar.xz   the trace, and all that its analysis reads
    tests/corpus/version-N/FOLDER/NAME.json     what the binary that recorded it reported

FOLDER is the rule that the trace shows, or `other`. `cases` lists the jobs, `record` stores them
(scripts/record-corpus runs it), `entries` reads them back, and `verdicts` says what is compared.
"""
