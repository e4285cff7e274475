from pipeline.analysis.findings.finding import Finding as Finding  # TRANSITIONAL
