"""`report.html`: one offline page on a run or a sweep."""
