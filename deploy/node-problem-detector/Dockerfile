# node-problem-detector with the check added. Copy gpu-streamdiag into this folder, then:
#   docker build --build-arg BASE=YOUR_NODE_PROBLEM_DETECTOR_IMAGE --tag IMAGE .
ARG BASE
FROM ${BASE}
COPY gpu-streamdiag /usr/local/bin/
COPY monitor.json plugin /gpu-streamdiag/
