# Tells a sick runner from a broken change, before the tests begin.
# gpu-streamdiag must be installed on the runner or in its image.
gpu-health:
  stage: .pre
  tags: [gpu]
  script:
    - gpu-streamdiag check --expect-gpus 1 --deadline 60 --junit check.xml --html check.html
    - gpu-streamdiag soak --iterations 100k --max-stalls 1 --junit soak.xml --html soak.html
  # Exit 3 means that nothing failed, but that there is no verdict.
  allow_failure:
    exit_codes: [3]
  artifacts:
    when: always
    paths: [check.html, soak.html]
    reports:
      junit: [check.xml, soak.xml]
