apiVersion: 1
providers:
  - name: chancery
    folder: Chancery
    type: file
    options:
      path: /dashboards
